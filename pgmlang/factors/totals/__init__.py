"""What counts and noisy-ORs share: both see their variables only through a total."""
