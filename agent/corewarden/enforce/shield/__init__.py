"""`--shield` keeps other work off exclusive CPUs, and can put back what it found."""
