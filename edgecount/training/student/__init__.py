"""Training a student, on labels or on a teacher's answers."""
