PRAGMA application_id = 1702260330;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE chain (pruned INTEGER NOT NULL, anchor TEXT NOT NULL, last INTEGER NOT NULL, head TEXT NOT NULL);
INSERT INTO "chain" VALUES(0,'0000000000000000000000000000000000000000000000000000000000000000',10,'be649ab5aed089a7390915961d70e509f422e4dd8d8a90131ccdb768dc62c454');
CREATE TABLE records (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    position INTEGER,
    turn INTEGER,
    sources TEXT NOT NULL,
    body TEXT NOT NULL,
    hash TEXT NOT NULL
);
INSERT INTO "records" VALUES(1,'run',NULL,NULL,'','{"info":{"id":"20270101-053618-7fba61","started":"2027-01-01T05:36:18+00:00","complete":false},"sources":{"local":{"name":"local","metrics":{"local:contains":"contains(3b5dc243c62685ee)"}}},"inputs":{"inputs":"ca9fc98f7974a6938831f3a98fea83ca52db901ee864cabbcfe38e353ec1219c","repetitions":"1","split":"d8299a885e4214a2","sampling":"4f53cda18c2baa0c"}}','59c58bf4d4fc3a69f036a9960e9a49b70fb501cdf49bf2cc2d49b230d0ec7259');
INSERT INTO "records" VALUES(2,'item',0,0,'local','{"id":"chat/turn-1","tags":["travel"],"query":"Book Oslo","response":"Booked Oslo","messages":[{"role":"user","text":"Book Oslo"},{"role":"assistant","text":"Booked Oslo"}],"start":1}','2ee8abca24afe492381cdb95c1775ec6ce013026cfa26a23b4ed23dda48aad3d');
INSERT INTO "records" VALUES(3,'item',0,1,'local','{"id":"chat/turn-2","tags":["travel"],"query":"And Zanzibar?","response":"No","messages":[{"role":"user","text":"Book Oslo"},{"role":"assistant","text":"Booked Oslo"},{"role":"user","text":"And Zanzibar?"},{"role":"assistant","text":"No"}],"start":3}','7e24fdb280363ea8048f07b92f100853a02e14c2a14ce7ae6d6c118cdb735422');
INSERT INTO "records" VALUES(4,'item',1,0,'local','{"id":"short","query":"Oslo?","response":"Booked Oslo"}','043e87f8bad314e1aa5ef9ee33b187af31370c4aa2ea01fc4a2517d2ab015f38');
INSERT INTO "records" VALUES(5,'item',2,0,'local','{"id":"down","query":"q","error":"boom"}','aaaa85686a44b044b774a61e3575df644732bd0baafe6dc5af98b2b48ab9dee8');
INSERT INTO "records" VALUES(6,'outcome',2,0,'local','{"scores":{"local:contains":{"value":null,"state":"not_measured","verdict":"inconclusive","reason":"not measured: the agent failed and left no response","name":"contains"}}}','2672d28262b9fa16ada4182af3d0018bb409715e04cafeaecff3f339b6ab753f');
INSERT INTO "records" VALUES(7,'outcome',0,0,'local','{"scores":{"local:contains":{"value":1.0,"state":"measured","verdict":"pass","reason":"the response contains \"Oslo\"","name":"contains","threshold":1.0}}}','31e6b963dd1e54d1d32dd70192c55a9f45304afd6886623c765b0e519636e2ca');
INSERT INTO "records" VALUES(8,'outcome',0,1,'local','{"scores":{"local:contains":{"value":0.0,"state":"measured","verdict":"fail","reason":"the response lacks \"Oslo\"","name":"contains","threshold":1.0}}}','4dedc2a9c2bb937fec73fae9c50296a0571c06de36500ac7177f65158f95532c');
INSERT INTO "records" VALUES(9,'outcome',1,0,'local','{"scores":{"local:contains":{"value":1.0,"state":"measured","verdict":"pass","reason":"the response contains \"Oslo\"","name":"contains","threshold":1.0}}}','4087a4dd19c5bfe512c45d71b31ab9003df36b3ba5a93c18200e2b298ea3b6c4');
INSERT INTO "records" VALUES(10,'run',NULL,NULL,'','{"info":{"id":"20270101-053618-7fba61","started":"2027-01-01T05:36:18+00:00","duration":0.1820510400002604},"sources":{"local":{"name":"local","metrics":{"local:contains":"contains(3b5dc243c62685ee)"}}},"inputs":{"inputs":"ca9fc98f7974a6938831f3a98fea83ca52db901ee864cabbcfe38e353ec1219c","repetitions":"1","split":"d8299a885e4214a2","sampling":"4f53cda18c2baa0c"}}','be649ab5aed089a7390915961d70e509f422e4dd8d8a90131ccdb768dc62c454');
CREATE INDEX by_item ON records (position, turn);
COMMIT;
