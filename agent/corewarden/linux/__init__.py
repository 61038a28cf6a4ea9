"""Access to cgroups, sysfs, procfs and netlink."""
