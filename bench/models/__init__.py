"""Exported models beside CTranslate2 and openvino-genai."""
