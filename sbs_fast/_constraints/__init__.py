"""What a search may write: tries, grammars, stops and penalties."""
