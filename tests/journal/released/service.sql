PRAGMA application_id = 1702260330;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE chain (pruned INTEGER NOT NULL, anchor TEXT NOT NULL, last INTEGER NOT NULL, head TEXT NOT NULL);
INSERT INTO "chain" VALUES(11,'1a28d43d4a0d8d4239a41e2457ad9f54b715cabccb6a488a379295bbeb09b612',24,'a6072896c73530e26188489087b37a1dd13d2fd5590061632c9ac2d7deb7c956');
CREATE TABLE records (
    number INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    position INTEGER,
    turn INTEGER,
    sources TEXT NOT NULL,
    body TEXT NOT NULL,
    hash TEXT NOT NULL
);
INSERT INTO "records" VALUES(12,'item',4,0,'local','{"id":"s10","query":"q","response":"no"}','60d1d62041806debb5f12a3f1733b053c2317d5afcf7bf1b413d170f799d1987');
INSERT INTO "records" VALUES(13,'outcome',4,0,'local','{"scores":{"local:contains":{"value":0.0,"state":"measured","verdict":"fail","reason":"the response lacks \"Oslo\"","name":"contains","threshold":1.0}}}','1f072ceb1af2d09f0a189d3ac2634f44d35ec42ebdca38c1dc5f7152981b1254');
INSERT INTO "records" VALUES(14,'run',NULL,NULL,'','{"info":{"id":"20270101-053619-e32124","started":"2027-01-01T05:36:19+00:00","complete":false},"sources":{"local":{"name":"local","metrics":{"local:contains":"contains(3b5dc243c62685ee)"}}},"service":true}','edcb87f6b8d4283beb047f20971aa659e624876c882242d4f86cbc447f2f5d8c');
INSERT INTO "records" VALUES(15,'item',5,0,'local','{"id":"s11","query":"q","response":"Oslo"}','151bdc89fb94a603580d7ef9f94373d7a38f6e2b6a9ef6475b3924681d489089');
INSERT INTO "records" VALUES(16,'outcome',5,0,'local','{"scores":{"local:contains":{"value":1.0,"state":"measured","verdict":"pass","reason":"the response contains \"Oslo\"","name":"contains","threshold":1.0}}}','512d41088b2f9de4995993db12822cd2705fbcaea6402fc387fcd09d07a439dd');
INSERT INTO "records" VALUES(17,'run',NULL,NULL,'','{"info":{"id":"20270101-053619-e32124","started":"2027-01-01T05:36:19+00:00","complete":false},"sources":{"local":{"name":"local","metrics":{"local:contains":"contains(3b5dc243c62685ee)"}}},"service":true}','7acb3abf30a488d10d6a94cc2b241bb5a8792fa93c550d24ee3aaf2e067e18c8');
INSERT INTO "records" VALUES(18,'item',6,0,'local','{"id":"s12","query":"q","response":"Oslo"}','2c108840edaea443800f56f10e1ee2b30a464f10c971dc73e593a93e3a7d63dc');
INSERT INTO "records" VALUES(19,'outcome',6,0,'local','{"scores":{"local:contains":{"value":1.0,"state":"measured","verdict":"pass","reason":"the response contains \"Oslo\"","name":"contains","threshold":1.0}}}','2ee329fdd1940bef1746cc4a4ec44c43c4b75db2c1459bb0fc692069b86c0608');
INSERT INTO "records" VALUES(20,'run',NULL,NULL,'','{"info":{"id":"20270101-053619-e32124","started":"2027-01-01T05:36:19+00:00","complete":false},"sources":{"local":{"name":"local","metrics":{"local:contains":"contains(3b5dc243c62685ee)"}}},"service":true}','e3b9c7331d45c2bf8f29fbf5a2bc3ca7591f1e8d6281f9bee656fba698382012');
INSERT INTO "records" VALUES(21,'item',7,0,'local','{"id":"s13","query":"Zanzibar","response":"Oslo"}','55c27532ccbd877ce725f2ca3bc82e0d1b72e7edb97d1f49bbc456ae170de05a');
INSERT INTO "records" VALUES(22,'outcome',7,0,'local','{"scores":{"local:contains":{"value":1.0,"state":"measured","verdict":"pass","reason":"the response contains \"Oslo\"","name":"contains","threshold":1.0}}}','f3a2ea58440802cca0688b5793caaf641e3813d49af1cf3c524f3cad19c65fa5');
INSERT INTO "records" VALUES(23,'run',NULL,NULL,'','{"info":{"id":"20270101-053619-e32124","started":"2027-01-01T05:36:19+00:00","complete":false},"sources":{"local":{"name":"local","metrics":{"local:contains":"contains(3b5dc243c62685ee)"}}},"service":true}','f3bc93e4eda8f41b862f5c033e06d5e4263565b703f8922be2638610a249cfd8');
INSERT INTO "records" VALUES(24,'run',NULL,NULL,'','{"info":{"id":"20270101-053619-e32124","started":"2027-01-01T05:36:19+00:00","duration":0.27194709600007627},"sources":{"local":{"name":"local","metrics":{"local:contains":"contains(3b5dc243c62685ee)"}}},"service":true}','a6072896c73530e26188489087b37a1dd13d2fd5590061632c9ac2d7deb7c956');
CREATE INDEX by_item ON records (position, turn);
COMMIT;
