"""The documented name of the demo server."""

from fuse_daemon.app.demo.rentals import main

if __name__ == "__main__":
    main()
