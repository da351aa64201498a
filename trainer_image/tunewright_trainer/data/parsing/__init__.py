"""From what a model has generated to its reasoning and tool calls. Start reading at `replies`."""
