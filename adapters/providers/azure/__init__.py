"""Azure OpenAI and Microsoft Foundry: their URLs, and logins through azure-identity."""
