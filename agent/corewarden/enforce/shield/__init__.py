"""`--shield`: keeping others off exclusive CPUs, and putting back what was found."""
