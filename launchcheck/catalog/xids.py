"""Xid errors that point at the hardware, by NVIDIA's recommended actions. The others are the application's."""

HARDWARE_XIDS = {
    48: "double-bit ECC error",
    62: "internal controller halted",
    64: "row remapping failed",
    74: "NVLink error",
    79: "fell off the bus",
    95: "uncontained ECC error",
    119: "GSP firmware timeout",
    120: "GSP firmware error",
    136: "link training failed",
    140: "unrecovered ECC error",
    143: "initialization failed",
}
