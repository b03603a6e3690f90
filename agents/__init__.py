"""alenv's built-in agents. They use its public names alone and are found by entry point."""
