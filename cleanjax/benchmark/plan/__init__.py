"""What a sweep is to run, and the files that each of its runs keeps."""
