"""From a user's file to token ids: `reader`, `formats`, `encoding`, then `prepare` and `tokens`."""
