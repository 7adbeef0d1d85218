"""Teaching a student what a bundle counts on one site's frames, without labels."""
