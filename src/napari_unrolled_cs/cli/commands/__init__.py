"""One module for each subcommand. Handlers import what they need, to keep the startup short."""
