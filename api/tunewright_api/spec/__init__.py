"""The sections that specs are made of, one to a module.

A docstring under a field is what `kubectl explain` and the field reference show. Every list and
string that a rule reads has a maximum length, since the API server prices rules by worst case.
"""
