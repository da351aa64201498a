"""From rows to conversations or plain text. `detection` picks the `layout` that does it."""
