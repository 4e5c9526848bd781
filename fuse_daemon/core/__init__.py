"""What every layer uses: events, config, errors, principals and secrets."""
