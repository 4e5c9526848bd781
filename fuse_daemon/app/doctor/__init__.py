"""`fuse doctor`: tries the set-up and each protection for real."""
