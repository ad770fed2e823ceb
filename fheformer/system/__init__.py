"""What the operating system gives: memory, paths, whole files, forks and the terminal."""
