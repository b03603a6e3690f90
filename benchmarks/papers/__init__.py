"""The experiments of the MetRA and DOCTOR papers."""
