"""Tasks registered under sb3_vr/."""
