"""Types of kernel evidence, shared by its readers, analyses and pages."""
