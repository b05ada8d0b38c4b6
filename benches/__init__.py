"""Each benchmark gives Tenter and a peer the same work in one run, and checks the result."""
