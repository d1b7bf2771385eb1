--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: addresses; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.addresses (
    name text NOT NULL,
    head bigint NOT NULL,
    read_mark bigint NOT NULL,
    queued bigint NOT NULL,
    queued_bytes bigint NOT NULL,
    since double precision NOT NULL,
    busy integer NOT NULL,
    agenda text
);


--
-- Name: approvals; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.approvals (
    id text NOT NULL,
    address text NOT NULL,
    state text NOT NULL,
    expires double precision NOT NULL,
    body text NOT NULL
);


--
-- Name: entries; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.entries (
    n bigint NOT NULL,
    address text NOT NULL,
    id text,
    place integer NOT NULL,
    seq bigint,
    at double precision NOT NULL,
    late double precision NOT NULL,
    size integer NOT NULL,
    closes_turn integer NOT NULL,
    wake text,
    lane text,
    outcome text,
    body text NOT NULL
);


--
-- Name: entries_n_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.entries ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.entries_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: facts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.facts (
    name text NOT NULL,
    body text NOT NULL
);


--
-- Name: format; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.format (
    version integer NOT NULL
);


--
-- Name: hosts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.hosts (
    id text NOT NULL,
    expires double precision NOT NULL,
    working integer NOT NULL,
    body text NOT NULL
);


--
-- Name: marks; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.marks (
    host text NOT NULL,
    mark text NOT NULL
);


--
-- Name: model_calls; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.model_calls (
    n bigint NOT NULL,
    address text NOT NULL,
    at double precision NOT NULL,
    body text NOT NULL
);


--
-- Name: model_calls_n_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.model_calls ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.model_calls_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: outbox; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.outbox (
    n bigint NOT NULL,
    id text NOT NULL,
    line text NOT NULL,
    state text NOT NULL,
    owner text,
    body text NOT NULL
);


--
-- Name: outbox_n_seq; Type: SEQUENCE; Schema: public; Owner: -
--

ALTER TABLE public.outbox ALTER COLUMN n ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.outbox_n_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: reminders; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.reminders (
    id text NOT NULL,
    address text NOT NULL,
    due double precision NOT NULL,
    body text NOT NULL
);


--
-- Name: spend; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.spend (
    day text NOT NULL,
    agent text NOT NULL,
    host text NOT NULL,
    tokens bigint NOT NULL,
    usd double precision NOT NULL,
    unpriced_tokens bigint NOT NULL
);


--
-- Name: subjects; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.subjects (
    name text NOT NULL,
    address text NOT NULL,
    batched integer NOT NULL,
    state text NOT NULL
);


--
-- Data for Name: addresses; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.addresses (name, head, read_mark, queued, queued_bytes, since, busy, agenda) FROM stdin;
a:edits	5	5	0	0	1800000000	0	\N
a:undelivered	2	2	0	0	1800000000	0	\N
a:reminder	4	4	0	0	1800000000	0	\N
a:waiting	4	4	0	0	1800000000	0	\N
a:approved	4	4	1	306	1800000001	1	{"alarms":{"":{"waiting":1}}}
a:debounced	1	0	0	0	0	1	{"alarms":{"(1, 0, 'api', '')":{"due":1800000050.0,"latest":1800000060.0,"landed":1}}}
a:open	2	2	1	65	1800000001	1	{"alarms":{"":{"waiting":1}},"turn":{"owner":"released","after":0,"steps":1,"callsStarted":true}}
\.


--
-- Data for Name: approvals; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.approvals (id, address, state, expires, body) FROM stdin;
a2c311a69c4e7292	a:waiting	pending	1800086400	{"approval":{"id":"a2c311a69c4e7292","agent":"a:waiting","tool":"rollback","arguments":{"version":"v1"},"state":"pending","requestedAt":"2027-01-15T08:00:00.000Z","expiresAt":"2027-01-16T08:00:00.000Z"},"expires":1800086400.0,"callName":"rollback"}
7d8e8901d1325c59	a:approved	approved	1800086400	{"approval":{"id":"7d8e8901d1325c59","agent":"a:approved","tool":"rollback","arguments":{"version":"v2"},"state":"approved","requestedAt":"2027-01-15T08:00:00.000Z","expiresAt":"2027-01-16T08:00:00.000Z"},"expires":1800086400.0,"callName":"rollback"}
\.


--
-- Data for Name: entries; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.entries (n, address, id, place, seq, at, late, size, closes_turn, wake, lane, outcome, body) FROM stdin;
1	a:edits	old	2	\N	1800000000	0	59	0	\N	\N	{"outcome":"first"}	{"role":"user","content":[{"text":"old","type":"text"}]}
2	a:edits	wrong	3	\N	1800000000	0	63	0	\N	\N	{"outcome":"first"}	{"role":"user","content":[{"text":"wrong","type":"text"}]}
3	a:edits	new	1	3	1800000000	0	59	0	\N	\N	{"outcome":"replaced","priorEventId":"old"}	{"role":"user","content":[{"text":"new","type":"text"}]}
4	a:edits	oops	3	\N	1800000000	0	19	0		\N	{"outcome":"retracted","priorEventId":"wrong"}	{"role":"user"}
5	a:edits	question	1	4	1800000000	0	81	0		\N	\N	{"role":"user","content":[{"text":"odd \\u0000 text 😀","type":"text"}]}
6	a:edits	\N	1	5	1800000000	0	194	1	\N	\N	\N	{"role":"assistant","content":[{"text":"[offline model] new\\nodd \\\\x00 text 😀","type":"text"}],"usage":{"inputTokens":10,"outputTokens":8},"ending":"replied","replyId":"reply_released000001"}
7	a:undelivered	question	1	1	1800000000	0	66	0		\N	\N	{"role":"user","content":[{"text":"hello","type":"text"}]}
8	a:undelivered	\N	1	2	1800000000	0	174	1	\N	\N	\N	{"role":"assistant","content":[{"text":"[offline model] hello","type":"text"}],"usage":{"inputTokens":1,"outputTokens":5},"ending":"replied","replyId":"reply_released000002"}
9	a:reminder	released000003	1	1	1800000000	0	128	0		\N	\N	{"role":"user","content":[{"text":"/tool set_reminder {\\"text\\": \\"Look.\\", \\"in_seconds\\": 600}","type":"text"}]}
10	a:reminder	\N	1	2	1800000000	0	191	0	\N	\N	\N	{"role":"assistant","content":[{"id":"call_released000004","name":"set_reminder","arguments":{"text":"Look.","in_seconds":600},"type":"toolCall"}],"usage":{"inputTokens":13,"outputTokens":1}}
11	a:reminder	\N	1	3	1800000000	0	144	0	\N	\N	\N	{"role":"tool","content":[{"text":"Reminder released000005 is set for 2027-01-15T08:10:00.000Z.","type":"text"}],"callId":"call_released000004"}
12	a:reminder	\N	1	4	1800000000	0	231	1	\N	\N	\N	{"role":"assistant","content":[{"text":"[offline model] Reminder released000005 is set for 2027-01-15T08:10:00.000Z.","type":"text"}],"usage":{"inputTokens":28,"outputTokens":19},"ending":"replied","replyId":"reply_released000006"}
13	a:waiting	released000007	1	1	1800000000	0	103	0		\N	\N	{"role":"user","content":[{"text":"/tool rollback {\\"version\\": \\"v1\\"}","type":"text"}]}
14	a:waiting	\N	1	2	1800000000	0	169	0	\N	\N	\N	{"role":"assistant","content":[{"id":"call_released000008","name":"rollback","arguments":{"version":"v1"},"type":"toolCall"}],"usage":{"inputTokens":8,"outputTokens":1}}
15	a:waiting	\N	1	3	1800000000	0	232	0	\N	\N	\N	{"role":"tool","content":[{"text":"The call has not run. It waits for a person's approval, with the id a2c311a69c4e7292. You will be told the decision; do not call it again meanwhile.","type":"text"}],"callId":"call_released000008"}
16	a:waiting	\N	1	4	1800000000	0	319	1	\N	\N	\N	{"role":"assistant","content":[{"text":"[offline model] The call has not run. It waits for a person's approval, with the id a2c311a69c4e7292. You will be told the decision; do not call it again meanwhile.","type":"text"}],"usage":{"inputTokens":45,"outputTokens":41},"ending":"replied","replyId":"reply_released00000a"}
17	a:approved	released00000b	1	1	1800000000	0	103	0		\N	\N	{"role":"user","content":[{"text":"/tool rollback {\\"version\\": \\"v2\\"}","type":"text"}]}
18	a:approved	\N	1	2	1800000000	0	169	0	\N	\N	\N	{"role":"assistant","content":[{"id":"call_released00000c","name":"rollback","arguments":{"version":"v2"},"type":"toolCall"}],"usage":{"inputTokens":8,"outputTokens":1}}
19	a:approved	\N	1	3	1800000000	0	232	0	\N	\N	\N	{"role":"tool","content":[{"text":"The call has not run. It waits for a person's approval, with the id 7d8e8901d1325c59. You will be told the decision; do not call it again meanwhile.","type":"text"}],"callId":"call_released00000c"}
20	a:approved	\N	1	4	1800000000	0	319	1	\N	\N	\N	{"role":"assistant","content":[{"text":"[offline model] The call has not run. It waits for a person's approval, with the id 7d8e8901d1325c59. You will be told the decision; do not call it again meanwhile.","type":"text"}],"usage":{"inputTokens":45,"outputTokens":41},"ending":"replied","replyId":"reply_released00000e"}
21	a:debounced	question	1	1	1800000000	0	87	0	(1, 0, 'api', '')	\N	\N	{"role":"user","content":[{"text":"chatter","type":"text"}],"tags":["chatter"]}
22	a:open	question	1	1	1800000000	0	76	0		\N	\N	{"role":"user","content":[{"text":"/tool deploy {}","type":"text"}]}
23	a:open	\N	1	2	1800000000	0	153	0	\N	\N	\N	{"role":"assistant","content":[{"id":"call_released00000f","name":"deploy","arguments":{},"type":"toolCall"}],"usage":{"inputTokens":3,"outputTokens":1}}
24	a:open	queued	0	\N	1800000001	0	65	0		\N	\N	{"role":"user","content":[{"text":"queued","type":"text"}]}
25	a:approved	released000011	0	\N	1800000001	0	306	0		\N	\N	{"role":"user","content":[{"text":"Your call of rollback (approval 7d8e8901d1325c59) was approved. The host now runs it once; do not call it again.","type":"text"}],"source":"approval","tags":["approved"],"approved":{"id":"call_released000010","name":"rollback","arguments":{"version":"v2"}}}
\.


--
-- Data for Name: facts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.facts (name, body) FROM stdin;
\.


--
-- Data for Name: format; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.format (version) FROM stdin;
1
\.


--
-- Data for Name: hosts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.hosts (id, expires, working, body) FROM stdin;
\.


--
-- Data for Name: marks; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.marks (host, mark) FROM stdin;
\.


--
-- Data for Name: model_calls; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.model_calls (n, address, at, body) FROM stdin;
1	a:edits	1800000000	{"model":"offline","purpose":"turn","outcome":"answered","input":10,"output":8,"cacheRead":0,"cacheWrite":0,"usd":0.0,"estimated":false}
2	a:undelivered	1800000000	{"model":"offline","purpose":"turn","outcome":"answered","input":1,"output":5,"cacheRead":0,"cacheWrite":0,"usd":0.0,"estimated":false}
3	a:reminder	1800000000	{"model":"offline","purpose":"turn","outcome":"answered","input":13,"output":1,"cacheRead":0,"cacheWrite":0,"usd":0.0,"estimated":false}
4	a:reminder	1800000000	{"model":"offline","purpose":"turn","outcome":"answered","input":28,"output":19,"cacheRead":0,"cacheWrite":0,"usd":0.0,"estimated":false}
5	a:waiting	1800000000	{"model":"offline","purpose":"turn","outcome":"answered","input":8,"output":1,"cacheRead":0,"cacheWrite":0,"usd":0.0,"estimated":false}
6	a:waiting	1800000000	{"model":"offline","purpose":"turn","outcome":"answered","input":45,"output":41,"cacheRead":0,"cacheWrite":0,"usd":0.0,"estimated":false}
7	a:approved	1800000000	{"model":"offline","purpose":"turn","outcome":"answered","input":8,"output":1,"cacheRead":0,"cacheWrite":0,"usd":0.0,"estimated":false}
8	a:approved	1800000000	{"model":"offline","purpose":"turn","outcome":"answered","input":45,"output":41,"cacheRead":0,"cacheWrite":0,"usd":0.0,"estimated":false}
9	a:open	1800000000	{"model":"offline","purpose":"turn","outcome":"answered","input":3,"output":1,"cacheRead":0,"cacheWrite":0,"usd":0.0,"estimated":false}
\.


--
-- Data for Name: outbox; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.outbox (n, id, line, state, owner, body) FROM stdin;
1	reply_released000001	"a"	sending	released	{"id":"reply_released000001","agent":"a:edits","text":"[offline model] new\\nodd \\\\x00 text 😀","at":1800000000.0,"inReplyTo":["new","question"],"failingSince":1800000000.0,"error":"HTTP 503"}
2	reply_released000002	"a"	waiting	\N	{"id":"reply_released000002","agent":"a:undelivered","text":"[offline model] hello","at":1800000000.0,"inReplyTo":["question"]}
3	reply_released000006	"a"	waiting	\N	{"id":"reply_released000006","agent":"a:reminder","text":"[offline model] Reminder released000005 is set for 2027-01-15T08:10:00.000Z.","at":1800000000.0,"inReplyTo":["released000003"]}
4	approval_a2c311a69c4e7292	"a"	waiting	\N	{"id":"approval_a2c311a69c4e7292","agent":"a:waiting","text":"Approval needed: a:waiting wants to run rollback {\\"version\\":\\"v1\\"}\\nAnswer by 2027-01-16T08:00:00.000Z with `tarry approve a2c311a69c4e7292` or `tarry deny a2c311a69c4e7292`.","at":1800000000.0}
5	reply_released00000a	"a"	waiting	\N	{"id":"reply_released00000a","agent":"a:waiting","text":"[offline model] The call has not run. It waits for a person's approval, with the id a2c311a69c4e7292. You will be told the decision; do not call it again meanwhile.","at":1800000000.0,"inReplyTo":["released000007"]}
6	approval_7d8e8901d1325c59	"a"	waiting	\N	{"id":"approval_7d8e8901d1325c59","agent":"a:approved","text":"Approval needed: a:approved wants to run rollback {\\"version\\":\\"v2\\"}\\nAnswer by 2027-01-16T08:00:00.000Z with `tarry approve 7d8e8901d1325c59` or `tarry deny 7d8e8901d1325c59`.","at":1800000000.0}
7	reply_released00000e	"a"	waiting	\N	{"id":"reply_released00000e","agent":"a:approved","text":"[offline model] The call has not run. It waits for a person's approval, with the id 7d8e8901d1325c59. You will be told the decision; do not call it again meanwhile.","at":1800000000.0,"inReplyTo":["released00000b"]}
\.


--
-- Data for Name: reminders; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.reminders (id, address, due, body) FROM stdin;
released000005	a:reminder	1800000600	{"id":"released000005","address":"a:reminder","due":1800000600.0,"text":"Look."}
\.


--
-- Data for Name: spend; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.spend (day, agent, host, tokens, usd, unpriced_tokens) FROM stdin;
2027-01-15	a		279	0	0
\.


--
-- Data for Name: subjects; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.subjects (name, address, batched, state) FROM stdin;
["api","build"]	a:edits	0	{"history":"none","occupant":{"id":"new","eventId":"new"}}
["api","typo"]	a:edits	0	{"history":"none"}
\.


--
-- Name: entries_n_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.entries_n_seq', 25, true);


--
-- Name: model_calls_n_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.model_calls_n_seq', 9, true);


--
-- Name: outbox_n_seq; Type: SEQUENCE SET; Schema: public; Owner: -
--

SELECT pg_catalog.setval('public.outbox_n_seq', 7, true);


--
-- Name: addresses addresses_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.addresses
    ADD CONSTRAINT addresses_pkey PRIMARY KEY (name);


--
-- Name: approvals approvals_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.approvals
    ADD CONSTRAINT approvals_pkey PRIMARY KEY (id);


--
-- Name: entries entries_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (n);


--
-- Name: facts facts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.facts
    ADD CONSTRAINT facts_pkey PRIMARY KEY (name);


--
-- Name: hosts hosts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.hosts
    ADD CONSTRAINT hosts_pkey PRIMARY KEY (id);


--
-- Name: marks marks_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (host);


--
-- Name: model_calls model_calls_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.model_calls
    ADD CONSTRAINT model_calls_pkey PRIMARY KEY (n);


--
-- Name: outbox outbox_id_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_id_key UNIQUE (id);


--
-- Name: outbox outbox_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (n);


--
-- Name: reminders reminders_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.reminders
    ADD CONSTRAINT reminders_pkey PRIMARY KEY (id);


--
-- Name: spend spend_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.spend
    ADD CONSTRAINT spend_pkey PRIMARY KEY (day, agent, host);


--
-- Name: subjects subjects_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.subjects
    ADD CONSTRAINT subjects_pkey PRIMARY KEY (name, address);


--
-- Name: approvals_by_state; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX approvals_by_state ON public.approvals USING btree (state, expires);


--
-- Name: batched_subjects; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX batched_subjects ON public.subjects USING btree (address) WHERE (batched = 1);


--
-- Name: busy_addresses; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX busy_addresses ON public.addresses USING btree (name) WHERE (busy = 1);


--
-- Name: entries_by_id; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX entries_by_id ON public.entries USING btree (id, address) WHERE (id IS NOT NULL);


--
-- Name: history; Type: INDEX; Schema: public; Owner: -
--

CREATE UNIQUE INDEX history ON public.entries USING btree (address, seq) WHERE (seq IS NOT NULL);


--
-- Name: outbox_by_state; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX outbox_by_state ON public.outbox USING btree (state, line, n);


--
-- Name: pending_approvals; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX pending_approvals ON public.approvals USING btree (address, state, expires) WHERE (state = 'pending'::text);


--
-- Name: queue; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX queue ON public.entries USING btree (address, n) WHERE (place = 0);


--
-- Name: reminders_by_address; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX reminders_by_address ON public.reminders USING btree (address, due);


--
-- Name: reminders_by_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX reminders_by_due ON public.reminders USING btree (due);


--
-- PostgreSQL database dump complete
--


