"""Model parts. Only `mmssl.models.yolo` imports MMYOLO, so nothing is imported here."""
