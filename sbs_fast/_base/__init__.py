"""What every layer uses: arrays, checks, seeds, files, locks and forks."""
