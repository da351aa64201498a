"""The `tunewright` command. Heavy parts are imported only by the commands that need them."""
