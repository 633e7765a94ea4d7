"""What a scan gathers. Each state absorbs blocks with `update` and meets its own kind with `merge`."""
