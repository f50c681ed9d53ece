"""Who may do what, where more than one service must agree: credentials, voters' digests, and allow-lists."""
