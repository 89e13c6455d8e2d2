"""What WhatsApp, Messenger and Instagram share: a Meta app, its webhooks and its Graph API."""
