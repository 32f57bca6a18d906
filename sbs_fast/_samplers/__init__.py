"""Drawing in rounds, without ever repeating a sequence."""
