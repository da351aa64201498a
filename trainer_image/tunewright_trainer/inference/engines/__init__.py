"""From prompts' token ids to answers' token ids. `choice` is the way in, and none needs Ray."""
