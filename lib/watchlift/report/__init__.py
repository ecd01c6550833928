"""What people read: the HTML report, and one user's explanation. Neither needs a JVM."""
