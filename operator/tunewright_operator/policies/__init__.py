"""The rules that a decision is made of, one to a module. All are pure."""
