"""`--repair rejections`: pods whose anti-affinity keeps a rejected workload off this node."""
