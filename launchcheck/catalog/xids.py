"""Xid errors that point at the hardware, by the immediate action in NVIDIA's Xid catalog: a reset, a reboot or more."""

HARDWARE_XIDS = {
    46: "stopped processing",
    48: "double-bit ECC error",
    62: "internal controller halted",
    64: "row remapping failed",
    74: "NVLink error",
    79: "fell off the bus",
    95: "uncontained ECC error",
    109: "context switch timeout",
    110: "security fault",
    119: "GSP firmware timeout",
    120: "GSP firmware error",
    136: "link training failed",
    140: "unrecovered ECC error",
    143: "initialization failed",
    **dict.fromkeys((144, 145, 146, 147, 148, 149, 150, 155), "NVLink error"),
    154: "a recovery action is needed",
    156: "a resource was retired",
    158: "fatal timeout",
}
