"""Who may do what, where more than one service must agree: credentials, sign-in links, and allow-lists."""
