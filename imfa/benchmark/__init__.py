"""Times the fused paths beside their alternatives, in one run."""
