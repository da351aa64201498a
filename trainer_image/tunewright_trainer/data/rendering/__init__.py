"""From conversations to token ids and loss masks. Start reading at `renderer`."""
