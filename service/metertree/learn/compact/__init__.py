"""The compact method: a short rule list chosen from several trees."""
