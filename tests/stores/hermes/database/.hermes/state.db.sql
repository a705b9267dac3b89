CREATE TABLE sessions (id TEXT PRIMARY KEY, source TEXT, cwd TEXT, git_branch TEXT, title TEXT, started_at REAL, ended_at REAL, parent_session_id TEXT, model_config TEXT, system_prompt TEXT);
CREATE TABLE messages (id INTEGER PRIMARY KEY, session_id TEXT, role TEXT, content TEXT, tool_calls TEXT, tool_call_id TEXT, timestamp REAL, active INTEGER DEFAULT 1, compacted INTEGER DEFAULT 0, reasoning TEXT);
INSERT INTO sessions VALUES ('h1', 'cli', '/home/dev/shop', 'main', 'Cart total', 1741597200.25, NULL, NULL, NULL, 'NOISE');
INSERT INTO messages VALUES (NULL, 'h1', 'user', 'Why does the cart total skip the first price?', NULL, NULL, 1741597200.5, 0, 1, NULL);
INSERT INTO messages VALUES (NULL, 'h1', 'assistant', '<think>NOISE</think>Running the check.', '[{"id": "a", "function": {"name": "terminal", "arguments": "{\"command\": \"python check.py\"}"}}]', NULL, 1741597201.5, 0, 1, 'NOISE');
INSERT INTO messages VALUES (NULL, 'h1', 'tool', '{"output": "AssertionError: 100 != 350", "exit_code": 1, "error": null}

NOISE', NULL, 'a', 1741597202.5, 0, 1, NULL);
INSERT INTO messages VALUES (NULL, 'h1', 'assistant', NULL, '[{"id": "b", "function": {"name": "patch", "arguments": "{\"mode\": \"replace\", \"path\": \"cart.py\", \"old_string\": \"sum(prices[1:])\", \"new_string\": \"sum(prices)\"}"}}]', NULL, 1741597203.5, 0, 1, 'NOISE');
INSERT INTO messages VALUES (NULL, 'h1', 'tool', '{"success": true, "diff": "NOISE"}', NULL, 'b', 1741597204.5, 0, 1, NULL);
INSERT INTO messages VALUES (NULL, 'h1', 'assistant', 'The total sliced off the first price.', NULL, NULL, 1741597205.5, 0, 1, 'NOISE');
INSERT INTO messages VALUES (NULL, 'h1', 'user', 'Why does the cart total skip the first price?', NULL, NULL, 1741597230.5, 1, 0, NULL),
  (NULL, 'h1', 'user', '[CONTEXT SUMMARY]: NOISE', NULL, NULL, 1741597230.5, 1, 0, NULL);
INSERT INTO messages VALUES (NULL, 'h1', 'assistant', 'The total sliced off the first price.', NULL, NULL, 1741597230.5, 1, 0, 'NOISE');
INSERT INTO messages VALUES (NULL, 'h1', 'user', 'NOISE', NULL, NULL, 1741597240.5, 0, 0, NULL);
INSERT INTO messages VALUES (NULL, 'h1', 'user', char(0) || 'json:[{"type": "text", "text": "Merci, now for the café menu"}, {"type": "image_url", "image_url": {"url": "NOISE"}}]', NULL, NULL, 1741597250.5, 1, 0, NULL);
INSERT INTO messages VALUES (NULL, 'h1', 'assistant', 'Gladly.', NULL, NULL, 1741597251.5, 1, 0, 'NOISE');
