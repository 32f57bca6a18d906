"""One search: its options, its step callback and the loop between that and the core."""
