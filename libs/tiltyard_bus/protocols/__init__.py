"""What services say to each other outside the event stream. Both sides import the models from here."""
