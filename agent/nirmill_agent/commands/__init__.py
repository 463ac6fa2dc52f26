"""One module per subcommand: options in, results out, the work done elsewhere."""
