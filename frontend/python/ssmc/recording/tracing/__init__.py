"""The function mode and the dispatch mode, and the calls that they handle specially."""
