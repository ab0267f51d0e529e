"""Records the calls of functions that the user has marked to stay in eager."""
