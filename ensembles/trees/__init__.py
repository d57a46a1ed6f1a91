"""Growing, holding and scoring trees."""
