"""What the tasks that design beams for complex channels share."""
