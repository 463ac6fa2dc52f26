"""What the numbers in a file mean. Each conclusion rests on evidence, or the user is asked."""
