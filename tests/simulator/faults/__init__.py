"""What goes wrong and when, and the safeguards that tests take out."""
