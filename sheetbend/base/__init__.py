"""What every other part may use: errors, durable files, threads and durations."""
