"""cgroups, sysfs, procfs and netlink."""
