"""What fuse adds to the research skill: the citation check, and the probe's digest."""
